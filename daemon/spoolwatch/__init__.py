"""Streaming anomaly detection for mail spools, mail logs and feature records."""
