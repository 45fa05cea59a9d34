"""The values that every other layer shares: records, options, settings, errors. No I/O."""
