"""Works out which part of a request is story, and whose story it is.

Roles, sizes and phrases prove nothing, so this goes by two things: the replies that we relayed, and what stays put
from one request to the next. Here a preset puts the card in a user message, a note before the newest message, and
rules after it. R1 and R2 are replies that we relayed.

    request 1    card  greeting  NOTE  U1  RULES
    request 2    card  greeting  U1  R1  NOTE  U2  RULES
    request 3    card  U2  R2  NOTE  U3  RULES

Nothing in request 1 is proven, so it passes through as it came.

In request 2, R1 finds the chat (`marks`) and is paired with the stored reply (`align`). The words that it answered
and the greeting before them are the opening, and the card is head (`opening`). NOTE and RULES have moved, so they are
no story, and U2 is the user's new words (`sift`). The transcript is now: greeting, U1, R1, U2.

In request 3, R2 proves the chat again, but the start of the story is gone. We keep it "asleep": stored, but out of
the prompt. If the start keeps moving while the request keeps its size, the client has a window (`habits`), and the
start is restored (`cut`).

Clients glue messages together, so all this is done line by line (`lines`). `match.recognise` runs the steps.

Words that these modules share:

    old, new   a position in the stored story, and one in the request
    pair       (old, new) for one message that both have
    gone       the stored messages at the start of the story that a request lacks
    settled    a stored message that has come back in a later request, so that we are sure of it
    aside      a line that the client puts in or after the story: a note, or the trailer
    sign       a hash of a line, or of one of its ends, by which it is recognised in the next request
    displaced  a line that we had stored as story or head, but that is no longer in its place
    glued      a story message that the client has merged with other text
"""
