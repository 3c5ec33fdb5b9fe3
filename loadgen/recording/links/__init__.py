"""Follows ids and tokens from recorded answers into later requests."""
