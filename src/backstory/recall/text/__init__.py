"""What can be read off a text without a model: words, languages, dates, passages and credentials."""
