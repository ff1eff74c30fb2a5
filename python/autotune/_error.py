class Error(ValueError):
    """Bad input or an illegal layout, with the message that the command prints.

    `key` is the job key at fault, such as "layout.tp"; it is empty if no single key is.
    `kind` is "bad_input", "illegal_layout", or "failed" for a measurement that could not be made.
    """

    __module__ = "autotune"

    def __init__(self, message: str, key: str = "", kind: str = "bad_input") -> None:
        super().__init__(message)
        self.key = key
        self.kind = kind
