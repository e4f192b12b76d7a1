"""The record, subject splits, the input pipeline and on-device views."""
