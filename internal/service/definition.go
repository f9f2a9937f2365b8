package service

import (
	"fmt"
	"strings"

	"skerry/internal/memory"
	"skerry/internal/supervise"
)

const generated = "# Written by Skerry's installer, whose next run replaces it."

// unitWord quotes text for a unit, where % starts a specifier.
func unitWord(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`).Replace(text) + `"`
}

func (s Service) unit(dataDir string) string {
	command := unitWord(s.Binary) + " " + s.Role
	for _, flag := range s.Flags {
		command += " \\\n\t" + unitWord(strings.ReplaceAll(flag, "$", "$$"))
	}
	return fmt.Sprintf(`%s
# Put changes of your own in a drop-in: systemctl edit %s

[Unit]
Description=Skerry %s
# Not network-online.target: a node starts its pods with no network too.
After=network.target
RequiresMountsFor=%s
StartLimitIntervalSec=0

[Service]
Type=%s
EnvironmentFile=-%s
ExecStart=%s
# Pods outlive a stop. At shutdown Skerry stops them itself, which takes time.
Delegate=yes
KillMode=process
TimeoutStartSec=infinity
TimeoutStopSec=120
Restart=always
RestartSec=5
# Starting again cannot mend a wrong setting.
RestartPreventExitStatus=%d
OOMPolicy=continue
# Short of memory, the kernel would drop Skerry's code before it kills anything.
# Within system.slice, that slice's own minimum of 0 would apply.
Slice=-.slice
MemoryMin=%dM
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`, generated, s.Name, s.Role, unitWord(dataDir), s.Type, strings.ReplaceAll(s.EnvFile(), "%", "%%"), command, supervise.ExitBadSettings,
		memory.Protected(s.Role == "server")/memory.MiB)
}

func (s Service) initScript() string {
	// OpenRC splits and globs command_args before it evaluates it, so that only names the values.
	var values, names string
	for i, flag := range s.Flags {
		values += fmt.Sprintf("flag%d=%s\n", i, Quote(flag))
		names += fmt.Sprintf(` "$flag%d"`, i)
	}
	return fmt.Sprintf(`#!/sbin/openrc-run
%s

description="Skerry %s"
program=%s
%scommand='"$program"'
command_args='%[2]s%[5]s'

supervisor=supervise-daemon
respawn_delay=5
respawn_max=0
# Pods outlive a stop. At shutdown Skerry stops them itself, which takes time.
rc_cgroup_cleanup=no
retry=TERM/120/KILL/5
output_log=%s
error_log=%[6]s

depend() {
	# Not "need net": a node starts its pods with no network too.
	after net firewall localmount
	want cgroups
}

start_pre() {
	ulimit -n 1048576 2>/dev/null
	checkpath --file --mode 0600 --quiet "$output_log"
	set -a
	. %s
	set +a
}
`, generated, s.Role, Quote(s.Binary), values, names, s.LogFile(), Quote(s.EnvFile()))
}

func (s Service) logRotation() string {
	return generated + "\n" + s.LogFile() + " {\n\tsize 5M\n\trotate 2\n\tcopytruncate\n\tmissingok\n}\n"
}
