"""A loaded model at work: its worker thread, the admission of requests, and their streams.

All of it runs on the event loop, except `Worker`.
"""
