package cli

import (
	"fmt"
	"strconv"

	"github.com/ebbstream/ebb/internal/units"
)

// costRows splits the storage by the topics that the report lists.
func (r statusReport) costRows() [][]string {
	c := r.Cost
	if c == nil || r.Storage == nil {
		return nil
	}
	priced := func(price float64, unit string) string { return strconv.FormatFloat(price, 'f', -1, 64) + " " + unit }
	rate := func(perSecond float64) string {
		return fmt.Sprintf("%.1f a second over the last %s", perSecond, formatRoundedSeconds(c.Window))
	}
	rows := [][]string{
		{"ESTIMATED COST", "A MONTH", "PRICE", "THE WHOLE CLUSTER'S USE"},
		{"storage", formatCost(c.Storage), priced(c.Prices.Storage, "a GiB"), units.FormatSize(r.Storage.Bytes)},
	}
	for _, t := range r.Topics.Rows {
		if t.Bytes > 0 {
			rows = append(rows, []string{"  of " + t.Name, formatCost(c.Prices.OfStorage(t.Bytes)), "", units.FormatSize(t.Bytes)})
		}
	}
	rows = append(rows,
		[]string{"PUT requests", formatCost(c.Puts), priced(c.Prices.Put, "for 1000"), rate(c.PutRate)},
		[]string{"GET requests", formatCost(c.Gets), priced(c.Prices.Get, "for 1000"), rate(c.GetRate)},
		[]string{"total", formatCost(c.Storage + c.Requests)},
	)
	if c.OnDirectory {
		rows = append(rows, []string{"(A directory sends no bill. PUTs follow --flush-interval, whose default is far longer on S3.)"})
	}
	return rows
}

// formatCost tells a little from nothing.
func formatCost(amount float64) string {
	if amount > 0 && amount < 0.005 {
		return "<0.01"
	}
	return fmt.Sprintf("%.2f", amount)
}
