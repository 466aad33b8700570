"""Bytes to observations: mail, records and Postfix lines."""
