"""The settings that a default space searches: each is one record, beside the rules of when it can pay."""
