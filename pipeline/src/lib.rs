//! Item pipelines and sinks as tower services.
