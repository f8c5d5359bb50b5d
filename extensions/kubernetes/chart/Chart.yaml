apiVersion: v2
name: kernelgateway
description: A sandboxed notebook back end for AI agents, with a notebook that proves what ran
version: 0.2.0
kubeVersion: ">=1.30.0-0"
