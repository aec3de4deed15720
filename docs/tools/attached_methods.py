"""Shows the functions that a class attaches by assignment as its methods, as `help` does."""

import griffe


class AttachedMethods(griffe.Extension):
    def on_class(self, *, cls, **_):
        for name, member in cls.attributes.items():
            imported = cls.module.members.get(name)
            if str(member.value).endswith(f"({name})") and imported is not None:
                function = imported.final_target
                method = griffe.Function(
                    name,
                    lineno=member.lineno,
                    parameters=function.parameters,
                    returns=function.returns,
                    docstring=function.docstring,
                )
                cls.set_member(name, method)
