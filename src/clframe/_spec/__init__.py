"""Every check of arguments, and the rules that labels must meet."""
