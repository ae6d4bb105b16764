"""Durable background work other than runs, by kind."""
