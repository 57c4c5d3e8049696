//! A scripted, recording server for testing any HTTP client.
