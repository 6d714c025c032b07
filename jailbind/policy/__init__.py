"""The table: tools and profiles, their strict loading, and the binding of arguments into a JailSpec."""
