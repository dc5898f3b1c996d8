"""Pure loss terms: functions of callables, arrays and a key."""
