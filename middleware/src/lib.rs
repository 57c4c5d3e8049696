//! Scrapy's per-request controls as tower layers, for any HTTP client.
