"""Summaries of many keys in little memory."""
