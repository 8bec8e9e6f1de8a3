"""The pages for people: the console, whose files are in `static`, and the API's reference."""
