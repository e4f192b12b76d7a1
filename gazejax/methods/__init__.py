"""One file a method: its views, heads and objective. `config.method.name` names the file."""
