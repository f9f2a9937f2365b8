package config

import (
	"fmt"
	"strings"
)

// Reference returns the Markdown tables of docs/settings.md.
func Reference() string {
	all := append([]setting{configSetting()}, definitions(&Settings{})...)
	var page strings.Builder
	page.WriteString(settingsTable("Node settings", all, false))
	page.WriteString(settingsTable("Server settings", all, true))
	page.WriteString(lackedTable("k3s settings that are refused", all, true))
	page.WriteString(lackedTable("k3s settings that are ignored with a warning", all, false))
	return page.String()
}

func settingsTable(title string, all []setting, serverOnly bool) string {
	table := "\n## " + title + "\n\n| Setting | Value | Default | k3s variable | Meaning |\n|-|-|-|-|-|\n"
	for _, d := range all {
		if d.lack != nil || d.serverOnly != serverOnly {
			continue
		}
		kind := d.into.placeholder
		if d.into.shape.repeats() {
			kind = "list of " + kind
		}
		table += fmt.Sprintf("| %s | %s | %s | %s | %s |\n", d.title(), kind, code("", d.def), code("K3S_", d.k3s), d.help)
	}
	return table
}

// lackedTable has one row for each group of settings that share a reason.
func lackedTable(title string, all []setting, refused bool) string {
	table := "\n## " + title + "\n\n| Settings | Why |\n|-|-|\n"
	var names []string
	for i, d := range all {
		if d.lack == nil || d.lack.refused != refused {
			continue
		}
		names = append(names, d.title())
		if i+1 == len(all) || all[i+1].lack != d.lack {
			reason := strings.ToUpper(d.lack.reason[:1]) + d.lack.reason[1:]
			table += fmt.Sprintf("| %s | %s |\n", strings.Join(names, ", "), reason)
			names = nil
		}
	}
	return table
}

func (d setting) title() string {
	if d.short == "" {
		return code("", d.name)
	}
	return code("", d.name) + " (" + code("-", d.short) + ")"
}

func code(prefix, text string) string {
	if text == "" {
		return ""
	}
	return "`" + prefix + text + "`"
}
