"""From a proto to a frozen request, or a refusal. Nothing after this checks again.

Tokenizing can be slow, so all of it runs on threads and none of it uses asyncio.
"""
