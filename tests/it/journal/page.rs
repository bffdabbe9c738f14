//! The HTML report, in a real browser.

use super::*;
use crate::assert_has;
use crate::support::Browser;

/// The least contrast between any visible text and what lies behind it, as WCAG defines it.
const LEAST_CONTRAST: &str = r#"(() => {
    const paint = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
    const luminance = (colours) => {
        for (const colour of colours) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((byte) => ((byte / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (element) => element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : [];
    const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    return Math.min(...$$('body *').filter((element) => element.checkVisibility() && hasText(element)).map((element) => {
        const pair = [luminance(behind(element)), luminance([getComputedStyle(element).color])];
        return Math.max(...pair) / Math.min(...pair);
    }));
})()"#;

fn open(browser: &mut Browser, world: &World, name: &str, arguments: &[&str]) {
    printed(world, &[&["report", "--output", name], arguments].concat());
    browser.open(&world.path(name));
}

fn shown_steps(browser: &mut Browser) -> Value {
    browser.value("$$('#list .step').map((step) => Number(step.textContent))")
}

/// One browser for all of it, since starting one is what costs.
#[test]
fn the_page_works_in_a_browser_without_a_network() {
    let world = recorded();
    let mut browser = Browser::start(&world);
    open(&mut browser, &world, "run.html", &[ENFORCED]);
    shows_the_run_at_a_glance(&mut browser, &world);
    links_a_refusal_to_its_policy_and_its_cause(&mut browser);
    filters_and_searches(&mut browser);
    is_readable(&mut browser);

    open(&mut browser, &world, "all.html", &["--since", "2020-01-01"]);
    assert_has!(browser.text("#policies"), "always approved");
    assert_has!(browser.text("#runs"), "interrupted");
    is_readable(&mut browser);

    takes_twenty_thousand_events(&mut browser, &world);

    hostile_run(&world, &[]);
    open(&mut browser, &world, "hostile.html", &[]);
    browser.value("$$('details').forEach((details) => details.open = true)");
    assert_eq!(
        browser.value("[$$('img').length, $$('script').length, document.title === 'taken']"),
        json!([0, 2, false])
    );
    for section in ["header", "#refusals", "#reach", "#list"] {
        assert_has!(browser.text(section), "</script><img src=x", r"\u{202e}");
    }
    is_readable(&mut browser);
    assert_eq!(browser.faults(), Vec::<&Value>::new());
}

fn shows_the_run_at_a_glance(browser: &mut Browser, world: &World) {
    let run = json_lines(world, &["runs", "--json"]).remove(2);
    let [policy_hash, head] = ["policy_hash", "head"].map(|key| run[key].as_str().unwrap());
    assert_has!(browser.text("header"), "stopped 3 of 24", "claude", policy_hash, head);
    assert_has!(browser.text("#reach"), "registry.example.test", "src/gift-card.js", "tracker");
    assert_eq!(browser.value("$$('#timeline .lane').map((lane) => lane.querySelectorAll('a').length)"), json!([22, 2]));
    let heights =
        browser.value("[0, 1].map((end) => $('.line').getPointAtLength(end * $('.line').getTotalLength()).y)");
    assert!(heights[1].as_f64() < heights[0].as_f64(), "the label rises: {heights}");
}

fn links_a_refusal_to_its_policy_and_its_cause(browser: &mut Browser) {
    browser.click(".refusal a.policy");
    assert_has!(browser.text(":target"), "plans-stay-here");
    browser.fill("#search", "what hides the step");
    browser.click(".refusal .why a");
    browser.wait_for("$('.event[open]') !== null");
    assert_has!(browser.text(".event[open]"), "plans/pricing.md", "Confidential");
    let dangling = "$$('a').filter((a) => !document.getElementById(a.getAttribute('href').slice(1))).length";
    assert_eq!(browser.value(dangling), 0);
}

fn filters_and_searches(browser: &mut Browser) {
    for (field, value, steps) in [
        ("#search", "12 PASSING", json!([5])),
        ("#decision", "ask", json!([19, 20, 21, 22])),
        ("#decision", "refused", json!([17, 18, 22])),
        ("#channel", "http", json!([11, 12])),
        ("#policy", "no-force-push", json!([18])),
    ] {
        browser.fill(field, value);
        assert_eq!(shown_steps(browser), steps, "{value}");
        browser.fill(field, "");
    }
    browser.click("#reach a");
    assert_eq!(shown_steps(browser), json!([17]));
    browser.fill("#search", "");
}

fn is_readable(browser: &mut Browser) {
    let mut backgrounds = Vec::new();
    for (width, scheme) in [(1280, "light"), (1280, "dark"), (360, "light")] {
        browser.emulate(width, scheme);
        let contrast = browser.value(LEAST_CONTRAST).as_f64().unwrap();
        assert!(contrast >= 4.5, "a contrast of {contrast} in {scheme}");
        let overflowing =
            "[document.documentElement, ...$$('.card:not(.scrolls)')].filter((it) => it.scrollWidth > it.clientWidth)";
        assert_eq!(
            browser.value(&format!("{overflowing}.map((it) => it.outerHTML.slice(0, 80))")),
            json!([]),
            "{width}"
        );
        backgrounds.push(browser.value("getComputedStyle(document.body).backgroundColor"));
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    browser.emulate(1280, "light");
}

fn takes_twenty_thousand_events(browser: &mut Browser, world: &World) {
    let sample = records(world, ENFORCED);
    let events = (1..=20_000).map(|step| {
        let mut record = sample[if step % 1000 == 0 { 18 } else { 4 }].clone();
        record["event"]["verdict"]["step"] = step.into();
        record["event"]["event"]["command"] = format!("make target-{step}-end").into();
        record
    });
    add_run(world, "1009", [sample[0].clone()].into_iter().chain(events));
    open(browser, world, "long.html", &["1009"]);

    assert_eq!(browser.text("#range"), "1–100 of 20,000");
    assert_has!(browser.text("#refusals"), "Show 14 more");
    assert!(browser.value("$$('*').length").as_u64().unwrap() < 5000, "the page holds only what it shows");
    browser.click("#next");
    assert_eq!(shown_steps(browser)[0], 101);
    browser.fill("#search", "target-19876-end");
    assert_eq!(shown_steps(browser), json!([19876]));
    browser.click("#timeline a.fix:last-of-type");
    browser.wait_for("$('.event[open]') !== null");
    assert_has!(browser.text(".event[open]"), "target-20000-end");
}
