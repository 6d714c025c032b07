"""The routes by which a model reaches `Binder.dispatch`. None has a table or a validator of its own."""
