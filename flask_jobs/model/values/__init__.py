"""Values from the app or an operator: how they are checked, stored and rebuilt."""
