apiVersion: v2
name: muster
description: The scheduler and the servers of Muster, a cluster runtime for distributed training.
type: application
version: 0.1.0
appVersion: "0.1.0"
