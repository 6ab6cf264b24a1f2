from dataclasses import replace
from html.parser import HTMLParser

from engines.evaluation.evaluator import evaluate_clips
from engines.visualization.report import render_report_page
from signcast import Marker
from tests.support.rigs import convert_rig_convention, slice_clip

HTML_MARKUP = '"><script>alert(1)</script><img src=x onerror=alert(1)>&amp;'


def test_report_escapes_glosses_and_names(short, avatar):
    clip = replace(
        convert_rig_convention(short, lambda bone: f"{HTML_MARKUP}:{bone}"),
        markers=[Marker(0, "gloss", HTML_MARKUP)],
    )
    evaluation = evaluate_clips([(HTML_MARKUP, clip)], avatar, ["copy"], None)
    assert evaluation.faults and evaluation.velocity_curves
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(render_report_page(evaluation, HTML_MARKUP))
    assert {"script", "onerror"}.isdisjoint(tags)
    # It occurs in the title, the page heading, each plot's caption and each frame's heading.
    assert sum(HTML_MARKUP in text for text in texts) == 2 + len(evaluation.velocity_curves) + len(
        evaluation.faults
    )


def test_report_of_single_frame_clip_has_empty_speed_plot(short, avatar):
    evaluation = evaluate_clips([("still.bvh", slice_clip(short, 0, 1))], avatar, ["copy"], None)
    assert render_report_page(evaluation, "avatar.glb").count('points=""') == 2
