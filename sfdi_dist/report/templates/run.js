// The run's page: tables that sort and filter, and updates while scans are watched for.
const POLL_MS = 100;
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

// What a cell sorts by: a number, a text, or null if it is empty.
function sortValue(cell) {
  if ("value" in cell.dataset) return Number(cell.dataset.value);
  return cell.textContent.trim() || null;
}

// Empty cells come last in both directions.
function compareValues(first, second, direction) {
  if (first === null || second === null) return Number(first === null) - Number(second === null);
  if (typeof first === "number") return direction * (first - second);
  return direction * byName(first, second);
}

// One table with its counts and its search box. A specimen's faces stay together, wherever its first one sorts.
class Listing {
  constructor(section) {
    this.section = section;
    this.table = section.querySelector("table");
    this.headings = [...section.querySelectorAll("thead th")];
    this.counts = [...section.querySelectorAll(".count")];
    this.search = section.querySelector("input");
    this.more = section.querySelector(".more");
    this.limit = run.rowsAtFirst;
    this.specimens = [...this.table.tBodies].map(body => ({
      body,
      heading: body.querySelector(".specimen"),
      rows: [...body.querySelectorAll("[data-status]")],
    }));

    for (const heading of this.headings) heading.onclick = () => this.sortBy(heading.dataset.key);
    for (const count of this.counts) count.onclick = () => this.toggleStatus(count.value);
    this.search.oninput = () => this.choose("search", this.search.value);
    this.more.onclick = () => {
      this.limit += 5 * run.rowsAtFirst;
      this.show();
    };
  }

  chosen(name) {
    return recall(`${this.section.id}-${name}`) ?? "";
  }

  choose(name, value) {
    remember(`${this.section.id}-${name}`, value);
    this.show();
  }

  // Ascending, then descending, then the most worrying first again.
  sortBy(key) {
    const next = { [key]: `-${key}`, [`-${key}`]: "" };
    this.choose("sort", next[this.chosen("sort")] ?? key);
  }

  // A status that no sample has any longer has no button to turn it off, so it is dropped.
  statuses() {
    const chosen = this.chosen("status").split(" ");
    return this.counts.map(count => count.value).filter(status => chosen.includes(status));
  }

  toggleStatus(status) {
    const statuses = new Set(this.statuses());
    if (!statuses.delete(status)) statuses.add(status);
    this.choose("status", [...statuses].join(" "));
  }

  // The specimens that have a row to show, each with those rows.
  filtered() {
    const statuses = this.statuses();
    const words = this.chosen("search").toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (row, heading) => {
      if (statuses.length && !statuses.includes(row.dataset.status)) return false;
      if (!words.length) return true;
      const text = `${heading?.cells[0].textContent ?? ""} ${row.textContent}`.toLowerCase();
      return words.every(word => text.includes(word));
    };
    return this.specimens
      .map(specimen => ({ ...specimen, rows: specimen.rows.filter(row => matches(row, specimen.heading)) }))
      .filter(specimen => specimen.rows.length);
  }

  sort(specimens) {
    const descending = this.chosen("sort").startsWith("-");
    const key = this.chosen("sort").replace("-", "");
    const column = this.headings.findIndex(heading => heading.dataset.key === key);
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    if (column < 0) return;
    this.headings[column].setAttribute("aria-sort", descending ? "descending" : "ascending");

    const rows = specimens.flatMap(specimen => specimen.rows);
    const values = new Map(rows.map(row => [row, sortValue(row.cells[column])]));
    const compareRows = (first, second) => compareValues(values.get(first), values.get(second), descending ? -1 : 1);
    for (const specimen of specimens) specimen.rows.sort(compareRows);
    specimens.sort((first, second) => compareRows(first.rows[0], second.rows[0]));
  }

  show() {
    if (this.search.value !== this.chosen("search")) this.search.value = this.chosen("search");
    for (const count of this.counts) count.setAttribute("aria-pressed", this.statuses().includes(count.value));

    const specimens = this.filtered();
    this.sort(specimens);
    const shown = specimens.slice(0, this.limit);
    for (const body of [...this.table.tBodies].reverse()) body.remove();
    for (const { body, heading, rows } of shown) {
      body.replaceChildren(...(heading ? [heading, ...rows] : rows));
      body.hidden = false;
      this.table.append(body);
    }

    const samplesIn = list => list.reduce((sum, specimen) => sum + specimen.rows.length, 0);
    const isAll = samplesIn(shown) === samplesIn(this.specimens);
    const count = `Showing ${samplesIn(shown)} of ${samplesIn(this.specimens)} samples.`;
    this.section.querySelector(".shown").textContent = isAll ? "" : count;
    this.more.hidden = shown.length === specimens.length;
  }
}

// Opens the page again once a newer one has been written. It then starts at the top, where the newest scan is.
async function followChanges() {
  const index = await loadRunIndex("");
  // The address names the version that was asked for, so a server that still has an older one is not asked for ever.
  const asked = Number(new URLSearchParams(location.search).get("written"));
  if (index && index.written > run.written && index.written !== asked) {
    remember("focus", document.activeElement.id);
    location.replace(`?written=${index.written}${location.hash}`);
  } else {
    setTimeout(followChanges, POLL_MS);
  }
}

const listings = [...document.querySelectorAll(".listing")].map(section => new Listing(section));
const showListings = () => listings.forEach(listing => listing.show());
showListings();
addEventListener("hashchange", showListings);

if (recall("focus")) {
  byId(recall("focus"))?.focus({ preventScroll: true });
  remember("focus", "");
}
if (run.watching) {
  document.querySelector("#watching time").textContent = new Date(run.written).toLocaleTimeString();
}
// A page that has followed a watch goes on looking, so that it also follows the next one.
if (run.watching || location.search.startsWith("?written=")) followChanges();
