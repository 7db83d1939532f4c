"""The options that sbatch and nvl know: their names, letters, values and variables."""

from __future__ import annotations

from enum import Enum


class Takes(Enum):
    NOTHING = ""
    VALUE = "="
    OPTIONAL = "?"  # only as --name=value or -xvalue


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _table(text: str) -> dict[str, Takes]:
    return {word.rstrip("=?"): Takes(word[len(word.rstrip("=?")) :]) for word in text.split()}


_SBATCH_24_11 = _table("""
    account= acctg-freq= array= autocomplete= batch= bb= bbf= begin= chdir= cluster= cluster-constraint=
    clusters= comment= constraint= container= container-id= context= contiguous core-spec= cores-per-socket=
    cpu-freq= cpus-per-gpu= cpus-per-task= deadline= delay-boot= dependency= distribution= error= exclude=
    exclusive? export= export-file= extra= extra-node-info= get-user-env? gid= gpu-bind= gpu-freq= gpus=
    gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= help hint= hold ignore-pbs input=
    job-name= kill-on-invalid-dep= licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu=
    mem-per-gpu= mincpus= network= nice? no-kill? no-requeue nodefile= nodelist= nodes= ntasks=
    ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= ntasks-per-tres= oom-kill-step?
    open-mode= output= overcommit oversubscribe parsable partition= prefer= priority= profile= propagate?
    qos= quiet reboot requeue? reservation= resv-ports? segment= signal= sockets-per-node= spread-job
    stepmgr switches= tasks-per-node= test-only thread-spec= threads-per-core= time= time-min= tmp=
    tres-bind= tres-per-task= uid= usage use-min-nodes verbose version wait wait-all-nodes= wckey= wrap=
""")
_SBATCH_LATER = _table("consolidate-segments container-type= external mem-update= resources= spread-segments")
NVL = _table("""
    checkpoint-interval= dry-run json max-recoveries= min-spares= preemptible recovery= slice-size= spares=
    swap-signal= watchdog=
""")
KNOWN = _SBATCH_24_11 | _SBATCH_LATER | NVL

SYNONYMS = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node"}

LETTERS = {
    word[0]: word[2:]
    for word in names("""
        A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency e:error
        F:nodefile G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters m:distribution
        N:nodes n:ntasks O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time
        V:version v:verbose W:wait w:nodelist x:exclude
    """)
}

# Most variables are named after their option.
VARIABLES = {
    "SBATCH_" + name.upper().replace("-", "_"): name
    for name in sorted(
        names("""
        account acctg-freq batch cluster-constraint clusters consolidate-segments constraint container
        container-id container-type core-spec cpus-per-gpu delay-boot distribution error exclusive export
        get-user-env gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint
        ignore-pbs input job-name mem-bind mem-per-cpu mem-per-gpu network no-kill no-requeue open-mode output
        overcommit partition profile qos requeue reservation signal spread-job spread-segments thread-spec
        threads-per-core tres-bind tres-per-task use-min-nodes wait wait-all-nodes wckey
    """)
    )
} | {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time",
}

# sbatch reads these before it opens the script, so in a directive they do nothing.
COMMAND_LINE_ONLY = frozenset({"help", "quiet", "usage", "verbose", "version", "wrap"})

# Each use adds to the earlier ones, where other options replace them.
CUMULATIVE = frozenset({"mail-type", "verbose"})

# Options that exclude each other. sbatch drops a variable whose rival is written out.
RIVALS = (
    frozenset({"mem", "mem-per-cpu", "mem-per-gpu"}),
    frozenset({"cpus-per-gpu", "cpus-per-task"}),
    frozenset({"core-spec", "thread-spec"}),
    frozenset({"hint", "threads-per-core"}),
    frozenset({"hint", "ntasks-per-core"}),
    frozenset({"hint", "extra-node-info"}),
)


def full_name(typed: str) -> str | None:
    """The option that `--typed` stands for; None if it is unknown or ambiguous.

    Older options are asked first, so that no abbreviation changes its meaning.

    >>> full_name("pre"), full_name("pree"), full_name("n")
    ('prefer', 'preemptible', None)
    """
    if typed in KNOWN:
        return typed
    for table in (_SBATCH_24_11, _SBATCH_LATER, NVL):
        if matches := [name for name in table if name.startswith(typed)]:
            return matches[0] if len(matches) == 1 else None
    return None
