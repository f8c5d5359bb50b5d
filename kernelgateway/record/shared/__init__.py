"""The record in PostgreSQL and S3, which several gateways share. It needs the extra `replicas`."""
