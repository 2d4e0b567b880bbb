// Finding one's way about the page: the player, the table and a tensor's card.
import assert from "node:assert/strict";
import {
  PHONE,
  box,
  bytesOf,
  click,
  filter,
  first,
  isShown,
  number,
  pageTest,
  report,
  scratchFile,
  text,
  texts,
} from "./browser.js";
import { FASHION, column, position } from "./figures.js";

const fashionPage = report(FASHION);
const longPage = report(
  scratchFile(
    "long.net",
    `batch 8\ninput 16x16x3\n${"conv 8 pad=same\nsigmoid\n".repeat(14)}dense 2\n`,
  ),
);

// Whether a click on its middle would reach it: it is in the window, and nothing covers it.
function inSight(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}

// The player's timer ticks only when the test says so.
async function takeClock(page) {
  await page.evaluate(() => {
    window.setInterval = (action) => (window.tick = action) && 1;
    window.clearInterval = () => (window.tick = undefined);
  });
  return () => page.evaluate(() => Boolean(window.tick) && (window.tick(), true));
}

pageTest("stepping makes tensors appear, wait for the backward pass and vanish", async (open) => {
  const page = await open(fashionPage);
  const chips = () => texts(page, "#network .chip title");
  await page.keyboard.press("Home");
  assert.deepEqual(await chips(), ["input.pixels"]);
  while (!(await text(page, "#now b")).startsWith("conv1")) await page.keyboard.press("ArrowRight");
  assert.deepEqual(await chips(), ["input", "conv1"]);
  assert.deepEqual(
    (await texts(page, "#network .waits title")).map((why) => why.split(" needs")[0]),
    ["conv1's backward step", "maxpool1's backward step"],
  );
  assert.equal(await text(page, "#network .running title"), "conv1");
  await page.keyboard.press("ArrowLeft");
  assert.deepEqual(await chips(), ["input", "input.pixels"]);
  await page.keyboard.press("End");
  assert.ok(!(await chips()).includes("conv1"));
  await page.keyboard.press("p");
  assert.equal(await bytesOf(page, "#live"), number(await text(page, "#figures dd")));
});

pageTest("space plays on from the peak to the end of the step", async (open) => {
  const page = await open(fashionPage);
  const [tick, peak] = [await takeClock(page), await position(page)];
  await page.keyboard.press(" ");
  assert.equal(await text(page, "#play"), "Pause");
  await tick();
  assert.equal(await position(page), peak + 1);
  while (await tick());
  assert.match(await text(page, "#now span"), /^(\d+) of \1 /);
  assert.equal(await text(page, "#play"), "Play");
});

pageTest("space presses a button that the keyboard chose, and otherwise plays", async (open) => {
  const page = await open(fashionPage);
  await takeClock(page);
  const peak = await position(page);
  const state = async () => [(await position(page)) - peak, await text(page, "#play")];
  await page.focus("#next");
  await page.keyboard.press(" ");
  assert.deepEqual(await state(), [1, "Play"]);
  await click(page, "#next");
  await page.keyboard.press(" ");
  assert.deepEqual(await state(), [2, "Pause"]);
  await page.focus("#play");
  await page.keyboard.press(" ");
  assert.deepEqual(await state(), [2, "Play"]);
});

pageTest("the running layer of a long network stays in sight", async (open) => {
  for (const viewport of [{ width: 1280, height: 720 }, PHONE]) {
    const page = await open(longPage, viewport);
    await takeClock(page);
    await page.keyboard.press("Home");
    await page.keyboard.press(" ");
    const sights = await page.evaluate(`(() => {
      const sights = [];
      for (; window.tick; tick()) sights.push((${inSight})(document.querySelector(".running")));
      return sights;
    })()`);
    assert.ok(sights.length > 60);
    assert.equal(sights.indexOf(false), -1);
  }
});

pageTest(
  "a tensor's card works out its bytes, says why it lives, and leaves it in sight",
  async (open) => {
    for (const viewport of [undefined, PHONE]) {
      const page = await open(fashionPage, viewport);
      const index = await page.evaluate(`scene.values.findIndex(({ name }) => name === "conv1")`);
      for (const figure of [
        "#network .chip@ rect",
        "#lifetimes .bar@",
        "#arena .bar@",
        "#tensors button@",
      ]) {
        const tensor = figure.replace("@", `[data-tensor="${index}"]`);
        await click(page, tensor, "", "end");
        const card = await text(page, "#inspector");
        assert.ok(
          card.includes("128 × 28 × 28 × 32 values × 4 bytes (f32) = 12,845,056 bytes"),
          card,
        );
        assert.match(
          await text(page, "#inspector .why"),
          /maxpool1's backward step needs its input/,
        );
        assert.ok(await first(page, tensor, inSight), figure);
        const cut = (element) =>
          element.scrollHeight > element.clientHeight || element.scrollWidth > element.clientWidth;
        for (const words of ["#inspector", "#narration", "#tensors"])
          assert.ok(!(await first(page, words, cut)), words);
        await page.keyboard.press("Escape");
        assert.ok(!(await isShown(page, "#inspector")));
      }
      await click(page, `#tensors button[data-tensor="${index}"]`);
      await click(page, "#inspector .link");
      assert.equal(await text(page, "#now b"), "conv1's forward step");
    }
  },
);

pageTest("the table sorts, and a whole name finds that layer's tensors alone", async (open) => {
  const page = await open(longPage);
  await filter(page, "conv1");
  const bytes = (await column(page, "Bytes")).map(number);
  assert.deepEqual(
    bytes,
    bytes.toSorted((a, b) => b - a),
  );
  await click(page, "#tensors th button", "Bytes");
  assert.deepEqual((await column(page, "Bytes")).map(number), bytes.toReversed());
  const layers = (await column(page, "Name")).map((name) => name.split(".")[0]);
  assert.deepEqual([...new Set(layers)], ["conv1"]);
  assert.match(await text(page, "#table-count"), new RegExp(`^${layers.length} of \\d+ match`));
  await click(page, "#tensors th button", "Name");
  await filter(page, "Dense1.weight");
  assert.deepEqual(
    await column(page, "Name"),
    ["", ".adam_m", ".adam_v", ".grad"].map((suffix) => `dense1.weight${suffix}`),
  );
  await filter(page, "onv14.bias.g");
  assert.deepEqual(await column(page, "Name"), ["conv14.bias.grad"]);
});

pageTest("each of the legend's words finds its category's rows", async (open) => {
  const page = await open(fashionPage);
  for (const key of await texts(page, "#legend button")) {
    await click(page, "#legend button", key.replace(/ \d.*/, " \\d"));
    assert.deepEqual([...new Set(await column(page, "Category"))], [key.replace(/ \d.*/, "")]);
  }
});

pageTest("what is made in place or fused away is found by its own name", async (open) => {
  const lines =
    "batch 8\ninput 16x16x3\nconv 8 pad=same\nrelu\nmaxpool\nconv 8\nsigmoid name=gate\ndense 2\n";
  const page = await open(report(scratchFile("names.net", lines), "--policy=lean"));
  await filter(page, "gate");
  await click(page, "#tensors td button", "gate$");
  assert.equal(await text(page, "#inspector h2"), "gate");
  assert.match(await text(page, "#inspector .why"), /made in place, over conv2/);
  await click(page, '#network [data-layer="conv2"]');
  assert.match(
    await text(page, "#inspector .why"),
    /gate's forward step overwrites it in place with gate/,
  );
  await click(page, '#network [data-layer="relu1"]');
  assert.match(
    await text(page, "#inspector"),
    /never stored: conv1, relu1 and maxpool1 run as one fused step/,
  );
  await filter(page, "relu1");
  assert.deepEqual(await column(page, "Bytes"), ["0"]);
});

pageTest(
  "a batch norm that the next convolution applies is said to be fused into it",
  async (open) => {
    const page = await open(report("demos/lesson/residual.net", "--policy=lean"));
    await click(page, '#network [data-layer="relu2"]');
    assert.match(
      await text(page, "#inspector"),
      /conv3 applies batchnorm2 and relu2 to conv2 as it reads it.*Fused intoconv3's forward step/,
    );
  },
);

pageTest("it fits a phone and follows the system's dark mode", async (open) => {
  const page = await open(fashionPage, PHONE);
  assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= PHONE.width);
  assert.ok((await box(page, "#tensors")).right <= PHONE.width);
  const smallest = await page.evaluate(() =>
    Math.min(
      ...[...document.querySelectorAll("button, select, input, label")]
        .filter((element) => element.checkVisibility())
        .map((element) => element.getBoundingClientRect().height),
    ),
  );
  assert.ok(smallest >= 44, `${smallest}`);
  const red = async () =>
    number(
      (await page.evaluate(() => getComputedStyle(document.body).backgroundColor)).split(",")[0],
    );
  assert.ok((await red()) < 50);
  await click(page, "#theme");
  assert.ok((await red()) > 200);
});

pageTest("the card and the choices outlast another policy and a reload", async (open) => {
  const page = await open(fashionPage);
  await takeClock(page);
  await click(page, "#fit");
  await page.keyboard.press(" ");
  assert.equal(await text(page, "#play"), "Pause");
  await click(page, '#network [data-layer="maxpool1"]');
  await click(page, "#policies button", "keep-all");
  await click(page, "#batches button", "half");
  const chosen = async () => [
    await text(page, "#inspector h2"),
    await text(page, "#inspector dd"),
    await text(page, "#policies [aria-pressed=true]"),
    await first(page, "#fit", (element) => element.checked),
  ];
  const expected = ["maxpool1", "[64, 14, 14, 32]", "keep-all ", true];
  assert.deepEqual(await chosen(), expected);
  await page.reload();
  await page.waitForSelector("#inspector h2");
  assert.deepEqual(await chosen(), expected);
});
