"""The everyday forms of arguments, turned into the few that the methods take.

Users of pandas and polars pass a Series as `by`, group a frame first, or write `ci=True`. Every
public method is wrapped by `entry.with_everyday_forms`, so no method has to know about that.
"""
