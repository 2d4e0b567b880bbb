# Turns --help texts, one after another, into the sections of a manual page.
function escaped(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

function end_example() {
    if (in_example)
        print ".EE\n.RE"
    in_example = 0
}

/^usage: / {
    end_example()
    title = ""
    for (word = 3; $word ~ /^[a-z]+$/; word++)
        title = title " " toupper($word)
    print ".SH" (title ? title : " SYNOPSIS")
    print "\\fB" escaped(substr($0, 8)) "\\fR"
    if (!title)
        print ".SH DESCRIPTION"
    next
}
/^$/ { gap = 1; next }
/^[A-Z][a-z]+:$/ {
    print ".SS " substr($0, 1, length($0) - 1)
    in_example = $0 == "Example:"
    if (in_example)
        print ".RS\n.EX"
    gap = 0
    next
}
in_example { print escaped(substr($0, 3)); next }
/^  [^ ]/ {
    split(substr($0, 3), columns, /   */)
    print ".TP\n\\fB" escaped(columns[1]) "\\fR"
    if (columns[2] != "")
        print escaped(columns[2])
    next
}
{
    if (gap)
        print ".PP"
    gap = 0
    sub(/^ +/, "")
    print escaped($0)
}
END { end_example() }
