"""Many runs under different settings."""
