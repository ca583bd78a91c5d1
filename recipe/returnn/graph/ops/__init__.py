"""The primitives and their type rules.

Two rules about padding hold for all of them. No result depends on what lies beyond a sequence's end, and
what they leave there is finite, so that a zero gradient never meets an infinity.

An input called `like` is never read. It has the dynamic dims that the op names, so that their lengths
are known by the time the op runs.
"""
