"""A table for each dialect: its tools' names and arguments, mapped onto Toolbay's."""
