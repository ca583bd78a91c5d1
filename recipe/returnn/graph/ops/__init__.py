"""The primitives and their type rules.

Two rules about padding hold for all of them. No result depends on what lies beyond a sequence's end. What they
leave in the padding is finite, since a zero gradient times an infinity would be NaN.

The values of an input called `like` are never read. It is a tensor that has the dynamic dims that the op names, and
depending on it ensures that their lengths are known by the time the op runs.
"""
