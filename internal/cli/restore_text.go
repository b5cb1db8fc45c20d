package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/restore"
	"github.com/ebbstream/ebb/internal/units"
)

func printRestoreReport(con *console, r restore.Report) error {
	relation := "is behind its object store"
	if !r.Behind {
		relation = "is not behind its store's marker: it is in use, or a recent copy"
	}
	if err := con.printf("The database of cluster %s %s.", r.Cluster, relation); err != nil {
		return err
	}
	if m := r.Moved; m.Objects > 0 {
		err := con.printf("\nMoved: %s and %s have been merged since the backup, and are found in %s.",
			plural(m.Records, "record"), plural(m.Delayed, "delayed record"), plural(m.Objects, "object"))
		if err != nil {
			return err
		}
	}
	if len(r.Compacted) > 0 {
		var later int64
		for _, c := range r.Compacted {
			later += c.NewEnd - c.End
		}
		err := con.printf("\nCompacted since the backup: %s, taken as compaction left them, with %s beyond the backup's ends.",
			plural(len(r.Compacted), "partition"), plural(later, "offset"))
		if err != nil {
			return err
		}
	}
	for _, c := range r.Compacted {
		if !c.PartialTransactions {
			continue
		}
		err := con.printf("Partition %d of topic %s keeps transactions that committed after the backup. Their other partitions and their offsets may be lost.",
			c.Partition, c.Topic)
		if err != nil {
			return err
		}
	}
	if r.Undoable > 0 {
		if err := con.printf("\nUndo: what was deleted or trimmed in %s can't be brought back after the restore.", plural(r.Undoable, "topic")); err != nil {
			return err
		}
	}
	if err := printMissing(con, r.Missing); err != nil {
		return err
	}
	if err := printUnknown(con, r.Unknown); err != nil || len(r.Other) == 0 {
		return err
	}
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(r.Other)) {
		counts = append(counts, fmt.Sprintf("%d %s", r.Other[kind], kind))
	}
	return con.printf("\nOther findings, which a restore does not mend: %s. `%s check` names them once a broker runs.", strings.Join(counts, ", "), con.program)
}

func printMissing(con *console, m restore.Missing) error {
	if len(m.Partitions) == 0 {
		return con.printf("\nMissing: no records.")
	}
	rows := [][]string{{"TOPIC", "PARTITION", "START", "NEW START", "END", "MISSING", "INTACT", "DELAYED"}}
	for _, l := range m.Partitions {
		rows = append(rows, []string{
			l.Topic, formatInt(l.Partition), formatInt(l.Start), formatInt(l.NewStart), formatInt(l.End),
			formatInt(l.Records), formatInt(l.Intact), formatInt(l.Delayed),
		})
	}
	err := con.printf("\nMissing: the restore gives up %s: %d in missing objects, %d intact before those, and %d delayed.",
		plural(m.Records+m.Intact+m.Delayed, "record"), m.Records, m.Intact, m.Delayed)
	if err != nil {
		return err
	}
	return con.table(rows)
}

func printUnknown(con *console, u restore.Unknown) error {
	if u.Objects == 0 {
		return con.printf("\nUnknown: no objects.")
	}
	text := fmt.Sprintf("\nUnknown: %s (%s) that the database does not know, kept in the store but not served.",
		plural(u.Objects, "object"), units.FormatSize(u.Bytes))
	if u.Unreadable > 0 {
		text += fmt.Sprintf(" The footer of %s can't be read.", plural(u.Unreadable, "object"))
	}
	if err := con.printf("%s", text); err != nil || len(u.Partitions) == 0 {
		return err
	}
	rows := [][]string{{"TOPIC", "PARTITION", "OBJECTS", "BATCHES", "SIZE"}}
	for _, s := range u.Partitions {
		row := []string{s.Topic, formatInt(s.Partition), formatInt(s.Objects), formatInt(s.Batches), units.FormatSize(s.Bytes)}
		if s.Absent {
			row[len(row)-1] += "  (not in the database)"
		}
		rows = append(rows, row)
	}
	return con.table(rows)
}
