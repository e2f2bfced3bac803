// Curves, drawn by uPlot. Under each stand the values at the cursor, which the pointer or the arrow keys move.

const colours = new Map(Object.entries(await unpack(document.body.dataset.colours)));
const smoothing = byId("smoothing");
const hiddenLabels = new Set();
const curves = new Map();

const present = (values) => values.filter((value) => value !== null);
const mean = (values) => (values.length ? values.reduce((sum, value) => sum + value) / values.length : null);
const styleOf = (name) => getComputedStyle(document.body).getPropertyValue(name);

// Over the steps that have a value, so that the line does not sag at its ends or at a gap.
function smoothed(values, window) {
  const near = (index) => values.slice(Math.max(0, index - (window >> 1)), index + (window >> 1) + 1);
  return values.map((value, index) => (value === null ? null : mean(present(near(index)))));
}

// A line's lower edge, upper edge and mean.
function columnsOf(line, window) {
  const seeds = line.seeds.map((values) => smoothed(values, window));
  const at = seeds[0].map((_, index) => present(seeds.map((values) => values[index])));
  const edge = (pick) => at.map((values) => (values.length ? pick(...values) : null));
  return [...(line.interval ?? [edge(Math.min), edge(Math.max)]), at.map(mean)];
}

class Curve {
  constructor(figure, chart) {
    Object.assign(this, { figure, chart, index: chart.positions.length - 1 });
    this.area = element("div", { class: "plot", tabindex: 0, role: "group", "aria-label": `${chart.title} by ${chart.axis}` });
    this.values = element("div", { class: "values" });
    this.toggles = chart.lines.map((line) => this.toggle(line));
    figure.replaceChildren(figure.firstElementChild, this.area, this.values);
    this.plot = new uPlot(this.options(), this.data(), this.area);
    this.buildValues();
    this.plot.over.addEventListener("click", () => isNarrow() || this.openEpisodes());
    this.area.addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => this.plot.setSize({ width: this.area.clientWidth, height: 190 })).observe(this.area);
    curves.get(figure)?.plot.destroy();
    curves.set(figure, this);
    this.redraw();
  }

  get window() {
    return this.chart.axis === "step" && smoothing ? Number(smoothing.value) : 1;
  }

  data() {
    return [this.chart.positions, ...this.chart.lines.flatMap((line) => columnsOf(line, this.window))];
  }

  format(value) {
    if (value === null) return "–";
    return this.chart.is_share ? `${(100 * value).toFixed(1)}%` : String(Number(value.toPrecision(3)));
  }

  options() {
    const { axis, positions, lines, is_share: isShare } = this.chart;
    const look = { stroke: () => styleOf("--soft"), grid: { stroke: () => styleOf("--line"), width: 1 }, ticks: { show: false } };
    const edge = { width: 0, points: { show: false } };
    const steps = [1, 10, 100, 1000, 1e4, 1e5].flatMap((power) => [power, 2 * power, 5 * power]);
    const short = (value) => (isShare ? `${Math.round(100 * value)}%` : String(Number(value.toPrecision(3))));
    const [first, last] = [positions[0], positions.at(-1)];
    return {
      width: this.area.clientWidth,
      height: 190,
      padding: [10, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false }, sync: { key: axis, scales: ["x", null] } },
      scales: {
        x: { time: false, range: () => (first < last ? [first, last] : [first - 1, last + 1]) },
        y: { range: (_, low, high) => (isShare ? [0, 1] : uPlot.rangeNum(Math.min(0, low), high || 1e-9, 0.1, true)) },
      },
      axes: [
        { ...look, size: 26, grid: { show: false }, ...(axis === "step" ? { incrs: steps } : { splits: positions }) },
        { ...look, size: 54, values: (_, ticks) => ticks.map(short), ...(isShare && { incrs: [0.25] }) },
      ],
      series: [
        {},
        ...lines.flatMap(({ label, dashed }) => {
          const stroke = colours.get(label);
          const points = { show: positions.length <= 20, size: 7, fill: stroke };
          return [edge, edge, { stroke, points, width: 2, dash: dashed ? [6, 6] : [] }];
        }),
      ],
      bands: lines.map(({ label }, n) => ({ series: [3 * n + 2, 3 * n + 1], fill: `${colours.get(label)}26` })),
      hooks: { setCursor: [(plot) => plot.cursor.idx !== null && this.showValues(plot.cursor.idx)] },
    };
  }

  toggle({ label }) {
    const onClick = () => {
      hiddenLabels.delete(label) || hiddenLabels.add(label);
      for (const curve of curves.values()) curve.redraw();
    };
    return button(label, onClick, { style: `--colour: ${colours.get(label)}`, title: "Show or hide this line" });
  }

  buildValues() {
    const { lines } = this.chart;
    const range = lines[0].interval ? "95% interval" : lines.some((line) => line.seeds.length > 1) && "seeds";
    const cell = (text) => element("td", { class: "figure" }, text);
    this.header = element("tr", {}, element("th", {}), cell("value"), cell(range), cell("smoothed"));
    this.rows = this.toggles.map((toggle) => element("tr", {}, element("th", {}, toggle), cell(), cell(), cell()));
    const body = element("tbody", {}, ...(isProfile ? this.rows : this.rows.toReversed()));
    this.values.append(element("table", {}, element("thead", {}, this.header), body));
  }

  redraw() {
    this.raw = this.chart.lines.map((line) => columnsOf(line, 1));
    this.chart.lines.forEach(({ label }, n) => {
      const show = !hiddenLabels.has(label);
      this.toggles[n].setAttribute("aria-pressed", show);
      for (const series of [1, 2, 3]) this.plot.series[3 * n + series].show = show;
    });
    this.plot.setData(this.data());
    this.showValues(this.index);
  }

  showValues(index) {
    if (!this.raw || index === undefined) return;
    this.index = index;
    this.header.cells[0].textContent = `at ${this.chart.axis} ${number(this.chart.positions[index])}`;
    this.header.cells[3].hidden = this.window === 1;
    this.chart.lines.forEach((line, n) => {
      const [low, high, value] = this.raw[n].map((column) => this.format(column[index]));
      const [, own, range, smooth] = this.rows[n].cells;
      own.textContent = value;
      range.textContent = line.interval || line.seeds.length > 1 ? `${low.replace("%", "")}–${high}` : "";
      smooth.textContent = this.format(this.plot.data[3 * n + 3][index]);
      smooth.hidden = this.window === 1;
    });
  }

  onKey(event) {
    const last = this.chart.positions.length - 1;
    const stride = event.shiftKey ? 10 : 1;
    const wanted = { ArrowLeft: this.index - stride, ArrowRight: this.index + stride, Home: 0, End: last }[event.key];
    if (event.key === "Enter") this.openEpisodes();
    if (wanted === undefined) return;
    event.preventDefault();
    const index = Math.max(0, Math.min(last, wanted));
    this.plot.setCursor({ left: this.plot.valToPos(this.chart.positions[index], "x"), top: 0 });
    for (const curve of curves.values()) if (curve.chart.axis === this.chart.axis) curve.showValues(index);
  }

  openEpisodes() {
    const { axis, positions, lines } = this.chart;
    const labels = lines.map((line) => line.label).filter((label) => !hiddenLabels.has(label));
    dispatchEvent(new CustomEvent("point", { detail: { axis, position: positions[this.index], labels } }));
  }
}

function offerMetrics(figure, charts) {
  const select = figure.querySelector("select");
  select.append(...charts.map((chart) => element("option", {}, chart.title)));
  select.selectedIndex = Math.max(0, charts.findIndex((chart) => chart.title === "learner/entropy"));
  select.addEventListener("input", () => new Curve(figure, charts[select.selectedIndex]));
  new Curve(figure, charts[select.selectedIndex]);
}

function offerSmoothing(positions) {
  const onInput = () => {
    const window = Number(smoothing.value);
    smoothing.nextElementSibling.textContent = window === 1 ? "none" : counted(window * positions[0], "step");
    for (const curve of curves.values()) curve.redraw();
  };
  // A window is odd, so that it is centred on its step.
  smoothing.max = 2 * Math.ceil(positions.length / 8) + 1;
  smoothing.value = 2 * Math.floor(positions.length / 30) + 1;
  smoothing.addEventListener("input", onInput);
  onInput();
}

const figures = [...document.querySelectorAll("[data-chart]")];
const charts = await Promise.all(figures.map((figure) => unpack(figure.dataset.chart)));
if (smoothing) offerSmoothing(charts[0].positions);
figures.forEach((figure, index) => new Curve(figure, charts[index]));
if (byId("any-metric")) offerMetrics(byId("any-metric"), await unpack(byId("any-metric").dataset.charts));
