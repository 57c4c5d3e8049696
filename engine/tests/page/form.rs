use http::Method;
use tower_crawl::page::{FormData, FormError};

use crate::{html, served};

fn query(controls: &str) -> String {
    html(&format!("<form id=f>{controls}")).form("#f").unwrap().data().query()
}

#[test]
fn controls_submit_what_a_browser_would() {
    for (controls, expected) in [
        (
            "<input name=a><input value=1><input type=HIDDEN name=b value='x y&amp;'><input name=c value='1\n2'>",
            "a=&b=x+y%26&c=12",
        ),
        (
            "<input type=checkbox name=a><input type=checkbox name=b checked><input type=checkbox name=b value=2 checked>",
            "b=on&b=2",
        ),
        (
            "<input type=radio name=a value=1 checked><input type=radio name=a value=2 checked><input type=radio name=a>",
            "a=2",
        ),
        (
            "<select name=a><option disabled>0<option> one  1 <option>2</select><select name=b></select>",
            "a=one+1",
        ),
        (
            "<select name=a><option selected>1<option selected value=two>2</select><select name=b size=2><option>1</select>",
            "a=two",
        ),
        (
            "<select name=a multiple><option selected>1<option>2<option selected>3<optgroup disabled><option selected>4",
            "a=1&a=3",
        ),
        (
            "<textarea name=a>\none\ntwo</textarea><input type=hidden name=_charset_>",
            "a=one%0D%0Atwo&_charset_=UTF-8",
        ),
        (
            "<input name=a disabled><fieldset disabled><legend><input name=b></legend><input name=c></fieldset>",
            "b=",
        ),
        (
            "<datalist><input name=a></datalist><template><input name=b></template><input type=file name=c>",
            "c=",
        ),
        (
            "<input type=reset name=a><button type=button name=b></button><button name=c value=1></button><input type=submit name=d>",
            "c=1",
        ),
        ("<input type=image name=map>", "map.x=0&map.y=0"),
        ("<input name=a form=other></form><input name=b><input name=c form=f>", "c="),
    ] {
        assert_eq!(query(controls), expected, "{controls}");
    }
}

#[test]
fn a_form_that_the_parser_closed_early_keeps_its_controls() {
    for source in [
        "<table><form><tr><td><input name=a></td></tr></form></table>",
        "<div><form></div><input name=a></form>",
    ] {
        assert_eq!(
            html(&format!("{source}<input name=b>")).form("[name=a]").unwrap().data().query(),
            "a=",
            "{source}"
        );
    }
}

#[test]
fn fields_are_overridden_in_place() {
    let page = html("<form><input name=a value=1><input name=b><input name=a value=2><input name=c></form>");
    let form = page
        .form("input")
        .unwrap()
        .set("new", "n")
        .set("a", "x")
        .set("a", "y")
        .set_all("b", ["1", "2"])
        .remove("c");
    assert_eq!(form.data().query(), "a=y&b=1&b=2&new=n");
}

#[test]
fn the_clicked_button_steers_the_request() {
    let page = html(
        "<base href=/base/><form action='find?old=1#top'><input name=q value=é><input type=submit name=go value=Go>\
         <button name=save formmethod=POST formaction=/save></button><button name=off disabled></button></form>",
    );
    let form = page.form("form").unwrap();
    let sent = form.submit().unwrap();
    assert_eq!(
        (sent.method, sent.url.as_str()),
        (Method::GET, "https://site.example/base/find?q=%C3%A9&go=Go#top")
    );
    assert_eq!(form.clone().dont_click().submit().unwrap().url.query(), Some("q=%C3%A9"));
    let sent = form.clone().click("[name=save]").unwrap().submit().unwrap();
    assert_eq!((sent.method, sent.url.path(), &*sent.body), (Method::POST, "/save", &b"q=%C3%A9&save="[..]));
    assert_eq!(sent.content_type.unwrap(), "application/x-www-form-urlencoded");
    assert!(matches!(form.click("[name=off]"), Err(FormError::NoButton(_))));
    assert!(matches!(page.form("base"), Err(FormError::NoForm(_))));
}

#[test]
fn the_action_must_be_on_the_web() {
    let submit = |form: &str| html(form).form("form").unwrap().submit().map(|sent| sent.url.to_string());
    assert_eq!(
        submit("<base href=/other/><form method=post>").unwrap(),
        "https://site.example/dir/page.html"
    );
    assert!(matches!(submit("<form action=javascript:go()>"), Err(FormError::Action(_))));
    assert!(matches!(submit("<form action=file:///x>"), Err(FormError::Action(_))));
}

#[test]
fn text_is_sent_in_the_pages_charset() {
    let send = |form: &str| {
        served("text/html; charset=latin1", form).form("form").unwrap().set("a", "é日").data().query()
    };
    assert_eq!(send("<form>"), "a=%E9%26%2326085%3B");
    assert_eq!(send("<form accept-charset='bogus utf-8'>"), "a=%C3%A9%E6%97%A5");
}

#[test]
fn multipart_keeps_names_and_content_apart() {
    let page = html(
        "<form method=post enctype=multipart/form-data><input type=file name=f><input name='a\"b' value=1>",
    );
    let sent = page.form("form").unwrap().file("f", "x\n.txt", "bad\r\ntype", "data").submit().unwrap();
    let boundary = sent
        .content_type
        .as_ref()
        .unwrap()
        .to_str()
        .unwrap()
        .strip_prefix("multipart/form-data; boundary=")
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&sent.body).replace(boundary, "B"),
        "--B\r\nContent-Disposition: form-data; name=\"f\"; filename=\"x%0D%0A.txt\"\r\n\
         Content-Type: application/octet-stream\r\n\r\ndata\r\n\
         --B\r\nContent-Disposition: form-data; name=\"a%22b\"\r\n\r\n1\r\n--B--\r\n"
    );
    let clash = FormData::from_iter([("a", format!("\r\n--{boundary}--"))]).multipart();
    assert!(!clash.content_type.to_str().unwrap().contains(boundary));
}

#[test]
fn a_form_of_ones_own_takes_a_charset() {
    let latin1 = tower_crawl::page::Encoding::for_label(b"latin1").unwrap();
    assert_eq!(FormData::new().field("q", "é中").charset(latin1).urlencoded().body, "q=%E9%26%2320013%3B");
}
