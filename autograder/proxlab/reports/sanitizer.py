"""The sanitizer for all HTML that contains a student's input. Its output runs no script and loads no resource."""

import re
from collections import Counter
from collections.abc import Mapping

import nh3
from markupsafe import Markup

from proxlab.outputs import INLINE_IMAGE, Output
from proxlab.submissions.attachments import resolve_image

MATHML = """math mrow mi mn mo mtext mspace msub msup msubsup mfrac msqrt mroot mover munder munderover mtable mtr mtd
    mstyle mpadded mphantom menclose merror mmultiscripts mprescripts""".split()  # noqa: SIM905
MATHML_ATTRIBUTES = """display displaystyle scriptlevel mathvariant stretchy symmetric form lspace rspace minsize
    maxsize largeop movablelimits accent accentunder linethickness width height depth notation
    columnspan""".split()  # noqa: SIM905
STYLES = """color background-color font-weight font-style text-decoration text-align justify-items width max-width
    padding-left padding-right border border-top border-right border-bottom border-left""".split()  # noqa: SIM905
ATTRIBUTES = (
    nh3.ALLOWED_ATTRIBUTES | dict.fromkeys(MATHML, set(MATHML_ATTRIBUTES)) | {"*": {"style"}, "font": {"color"}}
)
ALLOWED_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
# HTML's parser opens each unclosed tag of these kinds again in every later block, which takes quadratic time.
FORMATTING_TAG = re.compile(r"<(?:a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u)[\s/]", re.IGNORECASE)
MAX_TAGS = 60_000
MAX_REOPENINGS = 1_000_000
MAX_IMAGE_USES = 5  # of one picture in one cell, since each is a copy
MISSING_IMAGE_URL = Output.from_text(
    "image/svg+xml",
    '<svg xmlns="http://www.w3.org/2000/svg" width="380" height="30"><rect width="380" height="30" fill="#fdf4f3"/>'
    '<text x="8" y="20" font-family="sans-serif" font-size="14">'
    "A picture that was not submitted, or is on the web</text></svg>",
).data_url


def sanitize_html(html: str, images: Mapping[str, str]) -> Markup:
    """Sanitize `html`, and replace each image's `src` with its data URL in `images`."""
    use_counts: Counter[str] = Counter()

    def filter_attribute(tag: str, attribute: str, value: str) -> str | None:
        if attribute == "href":
            return value if ALLOWED_LINK.match(value) else None
        if attribute != "src" or INLINE_IMAGE.fullmatch(value):
            return value
        name = resolve_image(value, images) or ""
        use_counts[name] += 1
        return images[name] if name and use_counts[name] <= MAX_IMAGE_USES else MISSING_IMAGE_URL

    cleaner = nh3.Cleaner(
        tags=nh3.ALLOWED_TAGS - {"area", "map"} | {*MATHML, "font", "tfoot"},
        clean_content_tags={"script", "style", "svg", "button", "iframe", "title"},
        attributes=ATTRIBUTES,
        attribute_filter=filter_attribute,
        filter_style_properties=set(STYLES),
        url_schemes={"http", "https", "mailto", "data", "attachment", "file", "c"},
    )
    tag_count = html.count("<")
    if tag_count <= MAX_TAGS and tag_count * len(FORMATTING_TAG.findall(html)) <= MAX_REOPENINGS:
        sanitized = cleaner.clean(html)
        if sanitized.count("<") <= 5 * tag_count + 100:
            return Markup(sanitized)
    return Markup("<p><em>This is too intricate to show as HTML. It begins:</em></p><pre>{}</pre>").format(html[:5000])
