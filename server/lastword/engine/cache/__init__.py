"""What a model remembers of each sequence, and what later sequences can reuse of it.

Layers that remember alike form a group: those with full attention, those with each size of window, and the
recurrent ones. A group has a pool of blocks, and a sequence has a table into each pool. The scheduler talks
to the manager alone.

A prefix can be reused only if every group can go on from its end. Full attention can from any block. The
other groups forget as they go, and keep what they would need only at a sequence's checkpoints, the few
places where another sequence is likely to branch off.
"""
