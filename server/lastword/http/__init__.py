"""The HTTP gateway: OpenAI's, Anthropic's, llama.cpp's and Ollama's routes over the services that gRPC calls.

A route reads its JSON into a `lastword.v1` request (`fields.py`), calls the service (`generation.py`,
`embedding.py`), and writes the result in its dialect. Whatever says no raises a Refusal.
"""
