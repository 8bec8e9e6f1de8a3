"""The API's models, the stored records and the settings. Data only: nothing here does I/O for a request."""
