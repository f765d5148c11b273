"""Arrays and views, their addresses, and loads and stores."""
