"""The mart as earlier runs published it: `log` keeps what each write overwrites, and `states` puts it back."""
