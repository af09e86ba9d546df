"""An encoder's token vectors for each sentence, made once."""

import torch


class States(dict):
    def __init__(self, encoder):
        self.encoder, self._tags = encoder, {}
        self.encoder.load(download=True)

    def __missing__(self, sentence):
        self[sentence] = torch.tensor(self.encoder.token_states(sentence)).half()
        return self[sentence]

    def tags(self, sentence, label):
        """Return 1 for each token that states the fact, 0 for the others, and -1 where that is not known."""
        tags = torch.full([len(self[sentence])], 0.0 if label.words else -1.0)
        if label.words:
            if (sentence, label.words) not in self._tags:
                self._tags[sentence, label.words] = [1 + self.encoder.count_tokens(sentence[:i]) for i in label.words]
            tags[slice(*self._tags[sentence, label.words])] = 1
        return tags
