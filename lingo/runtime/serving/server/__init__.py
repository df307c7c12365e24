"""`lingo serve`. Only this package needs the extra `serve`."""
