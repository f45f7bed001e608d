"""How an engine is given devices, started, watched and stopped. `runtime.py` says what a runtime must do."""
