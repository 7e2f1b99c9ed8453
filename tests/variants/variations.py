"""Transformations of a case's source that keep its meaning, its fault and its checks.

Each takes a case and a seeded `random.Random`, and returns a new case, or None where it does not
apply. `KINDS` lists them.
"""

import ast
import builtins
import functools
import importlib
import inspect

from variants.program import Program, expression, loaded, nodes, parameters, statement, stores

# Keras reads the signatures of these methods, and passes these parameters by name.
KERAS_METHODS = {"call", "build", "update_state", "result", "reset_state", "get_config"}
KERAS_PARAMETERS = {"training", "mask", "y_true", "y_pred", "sample_weight", "input_shape"}
LIBRARIES = ("tensorflow", "tensorflow_text", "keras", "numpy")
KINDS = {}


def variation(edit):
    """Make a transformation of cases from a function that edits a `Program`, and list it."""

    @functools.wraps(edit)
    def transform(case, random):
        program = Program(case)
        edit(program, random)
        return program.case()

    KINDS[edit.__name__.replace("_", "-")] = transform
    return transform


@variation
def names(program, random):
    """Give other names to the user's variables, parameters, functions and classes."""
    kept = {"self", "cls", "_", *KERAS_PARAMETERS, *program.imports, *dir(builtins)}
    spelled = {keyword.arg for keyword in program.all(ast.keyword)}
    spelled |= {constant.value for constant in program.all(ast.Constant)}
    kept |= spelled & {argument.arg for argument in program.all(ast.arg)}
    for owner in program.all(ast.ClassDef):
        assignments = [node for node in owner.body if not isinstance(node, ast.FunctionDef)]
        kept |= {name for node in assignments for name, _ in stores(node)}
    classes = {owner.name for owner in program.all(ast.ClassDef)}
    program.rename(
        {
            name: program.fresh_class(random) if name in classes else program.fresh(random)
            for name in sorted(set(program.bindings) - kept)
        }
    )


@variation
def module_aliases(program, random):
    """Import each library under another name: `import tensorflow as otter`."""
    imported = [name for name, path in program.imports.items() if path.startswith(LIBRARIES)]
    unshadowed = [name for name in imported if name not in program.bindings]
    program.rename({name: program.fresh(random) for name in unshadowed})


@variation
def function_aliases(program, random):
    """Reach library functions by `from tensorflow import tanh as otter` or `otter = tf.tanh`."""
    decorators = [node for f in program.code(ast.FunctionDef) for node in f.decorator_list]
    used = [call.func for call in program.code(ast.Call)] + decorators
    # AutoGraph knows its directives by their full names.
    used = [n for n in used if isinstance(n, ast.Attribute) and "autograph" not in program.path(n)]
    used = [node for node in used if program.path(node).startswith(LIBRARIES)]
    if random.random() < 0.5:
        _import_directly(program, random, used)
    else:
        _alias_locally(program, random, used)


def _import_directly(program, random, used):
    aliases = {}
    for node in used:
        while isinstance(node.value, ast.Attribute):
            node = node.value
        if (path := program.path(node)) not in aliases:
            aliases[path] = program.fresh(random)
        program.replace(node, expression(aliases[path]))
    for path, alias in aliases.items():
        module, _, name = path.rpartition(".")
        program.setup.body.insert(0, statement(f"from {module} import {name} as {alias}"))


def _alias_locally(program, random, used):
    aliases = {}
    for node in used:
        around = [node, *program.ancestors(node)]
        functions = [f for f in around if isinstance(f, ast.FunctionDef)]
        # A decorator stands outside the body of the function that it decorates.
        functions = [f for f in functions if any(part in around for part in f.body)]
        if not functions:
            continue
        function, text = functions[0], ast.unparse(node)
        if (function, text) not in aliases:
            aliases[function, text] = alias = program.fresh(random)
            start = 0 if ast.get_docstring(function) is None else 1
            function.body.insert(start, statement(f"{alias} = {text}"))
        program.replace(node, expression(aliases[function, text]))


@variation
def keywords(program, random):
    """Pass by keyword the positional arguments of the user's functions, methods and classes."""
    for call in program.code(ast.Call):
        _pass_by_keyword(call, _own_parameters(program, call.func), random)


@variation
def library_keywords(program, random):
    """Pass by keyword the positional arguments of TensorFlow and Keras. This imports them."""
    for call in program.code(ast.Call):
        if (path := program.path(call.func)).startswith(("tensorflow", "keras")):
            _pass_by_keyword(call, _library_parameters(path), random)


def _pass_by_keyword(call, accepted, random):
    starred = any(isinstance(argument, ast.Starred) for argument in call.args)
    if starred or not 0 < len(call.args) <= len(accepted):
        return
    kept = random.randrange(min(2, len(call.args)))
    pairs = zip(accepted[kept:], call.args[kept:], strict=False)
    call.keywords[:0] = [ast.keyword(name, value) for name, value in pairs]
    del call.args[kept:]


def _definition(program, callee):
    """The user's function that a call reaches, where the spelling alone settles that."""
    if isinstance(callee, ast.Attribute):
        if callee.attr in KERAS_METHODS or callee.attr.startswith("_") or program.path(callee):
            return None
        methods = [f for f in program.all(ast.FunctionDef) if program.is_member(f)]
        found = [method for method in methods if method.name == callee.attr]
        return found[0] if len(found) == 1 else None
    if not isinstance(callee, ast.Name) or program.bindings[callee.id] != 1:
        return None
    for node in program.code(ast.FunctionDef | ast.ClassDef | ast.Assign):
        if program.is_member(node) or callee.id not in dict(stores(node)):
            continue
        if isinstance(node, ast.FunctionDef):
            return node
        if isinstance(node, ast.ClassDef):
            return next((f for f in node.body if getattr(f, "name", "") == "__init__"), None)
        if _is_tf_function(program, node.value) and node.value.args:
            return _definition(program, node.value.args[0])
    return None


def _is_tf_function(program, node):
    return isinstance(node, ast.Call) and program.path(node.func) == "tensorflow.function"


def _own_parameters(program, callee):
    function = _definition(program, callee)
    if function is None or function.args.posonlyargs:
        return []
    accepted = [argument.arg for argument in function.args.args]
    return accepted[1:] if program.is_member(function) else accepted


def _library_parameters(path):
    package, *attributes = path.split(".")
    try:
        callee = functools.reduce(getattr, attributes, importlib.import_module(package))
        if inspect.isclass(callee):
            callee = functools.partial(callee.__init__, None)
        accepted = inspect.signature(callee).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return []
    if any(each.kind == each.POSITIONAL_ONLY for each in accepted):
        return []
    return [each.name for each in accepted if each.kind == each.POSITIONAL_OR_KEYWORD]


@variation
def star_parameters(program, random):
    """Add `*args`, `**kwargs` or both to the user's signatures."""
    for function in program.code(ast.FunctionDef):
        options = [k.arg for node in function.decorator_list for k in nodes(node, ast.keyword)]
        if "input_signature" in options or function.name in KERAS_METHODS:
            continue
        signature, added = function.args, random.choice(["*", "**", "both"])
        if added != "**" and not signature.vararg:
            signature.vararg = ast.arg(program.fresh(random, "{}_args"))
        if added != "*" and not signature.kwarg:
            signature.kwarg = ast.arg(program.fresh(random, "{}_kwargs"))


@variation
def star_arguments(program, random):
    """Pass the options of `tf.function` in a dict, or the user's arguments in a tuple or dict."""
    calls = program.code(ast.Call)
    options = [call for call in calls if _is_tf_function(program, call) and call.keywords]
    options = [c for c in options if all(loaded(k) <= set(program.imports) for k in c.keywords)]
    own = [c for c in calls if _definition(program, c.func) and (c.args or c.keywords)]
    if options and (not own or random.random() < 0.5):
        for call in options:
            _pack_keywords(program, random, call, program.top(call))
        return
    for call in own:
        # Only a statement's outermost call can have its arguments worked out a line earlier.
        holder = program.parents[call]
        if not isinstance(holder, ast.Assign | ast.Expr | ast.Return):
            holder = None
        if call.args:
            packed = _named(program, random, ast.Tuple(call.args, ast.Load()), holder)
            call.args = [ast.Starred(packed, ast.Load())]
        if call.keywords:
            _pack_keywords(program, random, call, holder)


def _pack_keywords(program, random, call, before):
    keys = [keyword.arg and ast.Constant(keyword.arg) for keyword in call.keywords]
    packed = ast.Dict(keys, [keyword.value for keyword in call.keywords])
    call.keywords = [ast.keyword(None, _named(program, random, packed, before))]


def _named(program, random, value, before):
    """A name for the value, bound ahead of that statement. With no statement, the value itself."""
    if before is None:
        return value
    name = program.fresh(random)
    program.insert(ast.Assign([ast.Name(name, ast.Store())], value), before=before)
    return expression(name)


@variation
def helper(program, random):
    """Move a statement that is marked as a cause into a function of its own."""
    movable = [node for node in program.causes if _can_move(program, node)]
    if not movable:
        return
    moved = random.choice([node for node in movable if program.scopes(node)] or movable)
    inputs = sorted(_bound_before(program, moved) & {node.id for node in nodes(moved, ast.Name)})
    call = f"{program.fresh(random)}({', '.join(inputs)})"
    function = statement(f"def {call}: pass")
    program.insert(function, before=program.top(moved))
    if _moves_value_only(moved):
        keep = ast.Expr if isinstance(moved, ast.Expr) else ast.Return
        function.body, moved.value = [keep(moved.value)], expression(call)
    else:
        scope, inside = program.scopes(moved)[0], set(ast.walk(moved))
        elsewhere = {node.id for node in nodes(scope, ast.Name) if node not in inside}
        outputs = ", ".join(sorted(set(dict(stores(moved))) & {*elsewhere, *inputs}))
        program.replace(moved, statement(f"{outputs} = {call}" if outputs else call))
        function.body = [moved, statement(f"return {outputs}")] if outputs else [moved]
    program.rename({"self": program.fresh(random)}, within=function)


def _moves_value_only(node):
    if isinstance(node, ast.Assign):
        return all(isinstance(target, ast.Name | ast.Tuple) for target in node.targets)
    return isinstance(node, ast.Return | ast.Expr)


def _can_move(program, node):
    if "super" in loaded(node) or nodes(node, ast.Yield | ast.YieldFrom) or program.is_member(node):
        return False
    if _moves_value_only(node):
        computes = nodes(node, ast.Call | ast.BinOp | ast.Subscript)
        return bool(computes) and "autograph" not in ast.unparse(node)
    scopes = program.scopes(node)
    return bool(
        scopes
        and isinstance(node, ast.Assign | ast.AugAssign | ast.If | ast.For | ast.While | ast.With)
        and not nodes(node, ast.Return | ast.Break | ast.Continue)
        and not nodes(scopes[0], ast.Global | ast.Nonlocal)
    )


def _bound_before(program, node):
    """The local names that have a value at a statement. At the top level, those of its loop."""
    scopes = program.scopes(node)
    if not scopes:
        return {name for name, line in stores(program.top(node)) if line < node.lineno}
    bound = {name for scope in scopes for name in parameters(scope)}
    for scope in scopes:
        lines = (store for part in scope.body for store in stores(part))
        bound |= {name for name, line in lines if line < node.lineno or scope is not scopes[0]}
    return bound - {name for each in nodes(scopes[0], ast.Global) for name in each.names}


@variation
def method(program, random):
    """Make a top-level function the method of a new object."""
    functions = [
        function
        for function in program.code(ast.FunctionDef)
        if program.top(function) is function and program.bindings[function.name] == 1
    ]
    involved = [f for f in functions if f.decorator_list or program.holds_cause(f)]
    if not functions:
        return
    function = random.choice(involved or functions)
    owner, instance = program.fresh_class(random), program.fresh(random)
    for use in program.all(ast.Name):
        if use.id == function.name:
            program.replace(use, expression(f"{instance}.{function.name}"))
    modules = [f"{name}.Module" for name, path in program.imports.items() if path == "tensorflow"]
    holder = statement(f"class {owner}({random.choice(['', *modules])}): pass")
    program.insert(statement(f"{instance} = {owner}()"), after=function)
    program.replace(function, holder)
    holder.body = [function]
    (function.args.posonlyargs or function.args.args).insert(0, ast.arg("self"))


@variation
def inheritance(program, random):
    """Move a class's methods to a new base class, or make its objects from a new subclass."""
    classes = [owner for owner in program.code(ast.ClassDef) if program.top(owner) is owner]
    if not classes:
        return
    owner = random.choice([each for each in classes if program.holds_cause(each)] or classes)
    name = program.fresh_class(random)
    methods = [n for n in owner.body if isinstance(n, ast.FunctionDef) and n.name != "__init__"]
    if methods and random.random() < 0.5:
        base = statement(f"class {name}: pass")
        base.bases, base.body, owner.bases = owner.bases, methods, [expression(name)]
        owner.body = [node for node in owner.body if node not in methods] or [ast.Pass()]
        program.insert(base, before=owner)
    elif made := [c for c in program.code(ast.Call) if ast.unparse(c.func) == owner.name]:
        for call in made:
            call.func = expression(name)
        program.insert(statement(f"class {name}({owner.name}): pass"), after=owner)


@variation
def second_caller(program, random):
    """Add a function that repeats one of the cell's calls, and end `verify` by running it.

    The cell runs it too, unless the code has state that one more call would change.
    """
    rebound = dict(stores(program.verify))
    repeats = []
    for call in nodes(program.cell, ast.Call):
        function = _definition(program, call.func)
        if function and function.name != "__init__" and not program.scopes(call):
            repeats.append(_repeat(program, call))
    repeats = [text for text in repeats if text and not loaded(expression(text)) & set(rebound)]
    if not repeats:
        return
    name = program.fresh(random)
    runs = [] if _has_state(program) else [statement(f"{program.fresh(random)} = {name}()")]
    program.cell.body += [statement(f"def {name}(): return {random.choice(repeats)}"), *runs]
    program.verify.body.append(statement(f"{name}()"))


def _repeat(program, call):
    """An expression that makes the call again in the same loops, or None if it needs more."""
    text = ast.unparse(call)
    for outer in program.ancestors(call):
        if isinstance(outer, ast.While | ast.If | ast.With | ast.Try):
            return None
        loops = [outer] if isinstance(outer, ast.For) else getattr(outer, "generators", [])
        for loop in reversed(loops):
            if call not in ast.walk(loop.iter):
                text = f"[{text} for {ast.unparse(loop.target)} in {ast.unparse(loop.iter)}]"
    return text


def _has_state(program):
    for node in program.code(ast.Attribute | ast.Subscript | ast.Global | ast.Nonlocal):
        scopes = program.scopes(node)
        if not scopes or getattr(scopes[0], "name", "") == "__init__":
            continue
        if isinstance(node, ast.Global | ast.Nonlocal) or isinstance(node.ctx, ast.Store):
            return True
        if getattr(node, "attr", "").startswith(("assign", "apply", "append", "update", "fit")):
            return True
    return False


# These give float32 unless told otherwise. The number is the position of `dtype`.
FLOAT_MAKERS = {
    "zeros": 1,
    "ones": 1,
    "TensorSpec": 1,
    "eye": 3,
    "one_hot": 5,
    "signal.hann_window": 2,
    "random.normal": 3,
    "random.uniform": 3,
    "random.stateless_normal": 4,
}
# These give float32 when they are given Python floats.
FLOAT_CONVERTERS = {"constant": 1, "convert_to_tensor": 1, "range": 3, "Variable": 6}
# These give float32 whatever they are given.
FLOAT32_ONLY = ("tensorflow.image.resize", "tensorflow.image.crop_and_resize")


@variation
def float64(program, random):
    """Compute in float64 wherever the case computes in float32."""
    paths = {call: program.path(call.func) for call in program.all(ast.Call)}
    if set(paths.values()) & set(FLOAT32_ONLY):
        return
    for node in program.all(ast.Attribute):
        if node.attr == "float32":
            node.attr = "float64"
    for node in program.all(ast.Constant):
        if node.value == "float32":
            node.value = "float64"
    for call, path in paths.items():
        if path.startswith("tensorflow."):
            _widen(call, path.removeprefix("tensorflow."))
    if any("keras" in path for path in paths.values()):
        program.setup.body[:0] = ast.parse(
            "import keras\n"
            "keras.config.set_floatx('float64')\n"
            "keras.config.set_dtype_policy('float64')"
        ).body


def _widen(call, name):
    if any(keyword.arg == "dtype" for keyword in call.keywords):
        return
    module = ast.unparse(call.func).removesuffix(name)
    wide = expression(f"{module}float64")
    position = FLOAT_MAKERS.get(name)
    if name in FLOAT_CONVERTERS and any(map(_is_python_float, call.args)):
        position = FLOAT_CONVERTERS[name]
    if position is not None and len(call.args) <= position:
        call.keywords.append(ast.keyword("dtype", wide))
    elif name in ("fill", "linspace"):
        for index in [1] if name == "fill" else [0, 1]:
            value = call.args[index]
            if _is_python_float(value) or isinstance(value, ast.Name):
                call.args[index] = ast.Call(expression(f"{module}constant"), [value, wide], [])


def _is_python_float(node):
    if isinstance(node, ast.List | ast.Tuple):
        return any(map(_is_python_float, node.elts))
    if isinstance(node, ast.UnaryOp):
        return _is_python_float(node.operand)
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) == "float"
    return isinstance(node, ast.Constant) and isinstance(node.value, float)
