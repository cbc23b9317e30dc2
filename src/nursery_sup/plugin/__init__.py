"""Plugins that speak the gRPC protocol of HashiCorp's go-plugin: as children, and an SDK to write them."""
