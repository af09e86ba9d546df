"""Has the user's own model, or their function, read new messages for facts, and keeps only those that it can prove.

service    when a user's messages are read, and by whom
run        one user's logs, a piece at a time
pieces     what one call is given
learners   the user's function, and the built-in prompt for a model
proof      what is kept of the answer
"""
