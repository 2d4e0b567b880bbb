# Reads today's output of record.sh, and prints each way in which it falls short of $released.

def about_time_or_memory:
    any(.[] | strings; endswith("bytes") or endswith("flops") or startswith("peak_") or . == "seconds");

def holds($kind; $path; $old; $new):
    if $old == null then true
    elif ($old | type) != ($new | type) then false
    elif $kind == "keys" or ($kind == "results" and ($path | about_time_or_memory)) then true
    elif ($old | type) != "number" then $kind == "figures" or $old == $new
    elif $kind == "figures" then $old == $new
    else ($old - $new | fabs) <= 2e-4 * ([1, ($old | fabs)] | max) # another order of sums
    end;

# Where only keys count, a list may have another length: its first entry stands for all.
def faults($old; $new):
    if $old.status != $new.status then "exit status \($new.status), was \($old.status)"
    else $old.lines | paths(type | . != "object" and . != "array") as $path
        | select($old.kind != "keys" or all($path[1:][] | numbers; . == 0))
        | getpath($path) as $was
        | ($new.lines | try getpath($path) catch null) as $is
        | select(holds($old.kind; $path; $was; $is) | not)
        | "\($path | map(tostring) | join(".")) is \($is), was \($was)"
    end;

def compare($released):
    [$released, [inputs]] | transpose[] | "\(.[0].command): \(faults(.[0]; .[1]))";
